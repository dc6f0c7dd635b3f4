"""The sections of docs/figures.md, in page order."""

from typing import NamedTuple


class Section(NamedTuple):
    name: str  # on the command line
    title: str
    function: str  # `module:function` in this package; it takes a Context and yields Markdown blocks
    optional_inputs: tuple[str, ...] = ()  # the options that it uses if they are given
    required_input: str | None = None  # the option without which it is skipped


_DATA = ("data",)
_DATA_AND_MODELS = ("data", "models")
GROUPS = {
    "accuracy": (
        Section("pairs", "Pairs", "accuracy:measure_pairs", _DATA_AND_MODELS),
        Section("streams", "Streams", "accuracy:measure_streams", _DATA_AND_MODELS),
        Section("stills", "Stills", "accuracy:measure_stills", _DATA_AND_MODELS),
        Section("clips", "Clips", "clips:measure_clips", ("models",), "clips"),
        Section("disturbances", "Disturbances", "accuracy:measure_disturbances", _DATA_AND_MODELS),
        Section("focal-length", "Focal length", "accuracy:measure_focal_length", _DATA_AND_MODELS),
        Section("ablation", "Ablation", "ablation:measure_ablation", ("data", "models", "clips")),
    ),
    "priors": (
        Section("noisy-sensors", "Noisy sensors", "priors:measure_noisy_sensors", _DATA),
        Section("ambiguous-flights", "Ambiguous flights", "priors:measure_ambiguous_flights"),
        Section("faulty-priors", "Faulty priors", "priors:measure_faults", _DATA),
    ),
    "endurance": (Section("hover", "Long hover", "accuracy:measure_hover"),),
    "speed": (
        Section("library", "Library", "library:measure_sequences", _DATA),
        Section("sizes", "Input sizes", "library:measure_sizes"),
        Section("decoding", "Decoding", "inputs:measure_decoding"),
        Section("replay", "Replay", "replay:measure_replay"),
        Section("bags", "Large bags", "inputs:measure_bags"),
        Section("report", "Long report", "replay:measure_report"),
        Section("pairs-command", "Pairs command", "commands:measure_pairs", _DATA),
        Section("commands", "Other commands", "commands:measure_commands", _DATA),
    ),
    "node": (
        Section("node-cost", "Node cost", "node.speed:measure_cost"),
        Section("node-startup", "Node start-up", "node.speed:measure_startup"),
        Section("node-transport", "Transport", "node.speed:measure_transport"),
        Section("node-overload", "Overload", "node.robustness:measure_overload"),
        Section("node-stalled", "Stalled subscriber", "node.robustness:measure_stalled_subscriber"),
        Section("node-memory", "Memory", "node.robustness:measure_memory"),
        Section("node-encodings", "Encodings", "node.robustness:measure_encodings"),
        Section("node-malformed", "Malformed messages", "node.robustness:measure_malformed_messages"),
        Section("node-kills", "Recording under SIGKILL", "node.recording:measure_kills"),
        Section("node-full-disk", "Recording on a full disk", "node.recording:measure_full_disk", (), "small-disk"),
    ),
    "graph": (
        Section("poses", "Pose errors", "graph:measure_poses", _DATA_AND_MODELS),
        Section("redundancy", "Redundancy", "graph:measure_redundancy", _DATA_AND_MODELS),
        Section("edge-score", "Edge score", "graph:measure_edge_score", _DATA),
        Section("outlier-edges", "Outlier edges", "solver:measure_outlier_edges"),
        Section("masks", "Masks", "graph:measure_masks", _DATA_AND_MODELS),
        Section("adapt", "Adaptation", "adaptation:measure_adaptation", _DATA),
        Section("scaling", "Scaling", "solver:measure_scaling"),
    ),
    "networks": (  # they need the extra of that name
        Section("depth-maps", "Dataset depth maps", "depth:measure_dataset_maps"),
        Section("depth-frames", "Depth from keyframes", "depth:measure_frame_selection", _DATA),
        Section("pose-scores", "Pose scoring", "networks:measure_pose_scores", _DATA),
    ),
    "studies": (
        Section("evaluation", "Reference methods", "studies:format_evaluation", (), "evaluation"),
        Section("characterization", "Operating envelope", "studies:format_characterization", (), "characterization"),
        Section("study", "The paper's study", "studies:format_study", (), "study"),
    ),
}
SECTIONS = [section for sections in GROUPS.values() for section in sections]
