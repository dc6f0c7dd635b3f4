"""The online gate: the per-frame pipeline, the keyframe buffer and the keyframe policy."""
