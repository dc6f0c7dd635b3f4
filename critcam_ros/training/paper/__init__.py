"""The experiments of Michelini and Mayer (2014), on any labelled sequences."""
