"""Separates a launch file's own arguments from the launch configurations that it inherits."""

from __future__ import annotations

import inspect

from launch.actions import IncludeLaunchDescription
from launch.launch_context import LaunchContext
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions


def get_explicit_arguments(context: LaunchContext) -> dict[str, str]:
    """Return the `launch_arguments` of the include that is being executed. Call this from an OpaqueFunction.

    `ros2 launch` includes the top-level file too, with the command line's `name:=value` pairs as its arguments.
    """
    # An include copies its arguments into the dictionary that holds the configurations of its parent and earlier
    # siblings, and launch has no API that tells them apart. It executes actions recursively, however, so the include
    # is the `entity` argument of an enclosing visit_all_entities_and_collect_futures call.
    for frame_info in inspect.stack(context=0):
        entity = frame_info.frame.f_locals.get("entity")
        if isinstance(entity, IncludeLaunchDescription):
            substitutions = [normalize_to_list_of_substitutions(name) for name, _ in entity.launch_arguments]
            names = [perform_substitutions(context, name) for name in substitutions]
            return {name: context.launch_configurations[name] for name in names}
    return dict(context.launch_configurations)  # the description was not included, so it has no parent
