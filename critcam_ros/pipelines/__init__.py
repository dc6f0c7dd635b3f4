"""What the offline commands do: replay, subset selection, pair classification and export."""
