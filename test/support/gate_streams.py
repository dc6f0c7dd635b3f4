"""Pass images to a gate as a video stream."""

FRAME_RATE_HZ = 30


def process_images(gate, images, start_frame=0):
    """Return the gate's decisions on images that are stamped at FRAME_RATE_HZ, from `start_frame`."""
    return [gate.process(image, frame / FRAME_RATE_HZ) for frame, image in enumerate(images, start_frame)]


def get_accepted_frames(decisions):
    return [decision.frame for decision in decisions if decision.accepted]


def select_keyframes(decisions):
    return [decision for decision in decisions if decision.action == "keyframe"]
