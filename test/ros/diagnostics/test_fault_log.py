import logging

from critcam_ros.ros.diagnostics.fault_log import FaultLog


def test_fault_log_logs_category_once_while_its_message_changes(caplog):
    fault_log = FaultLog(logging.getLogger("node"))
    for byte_count in range(100):
        fault_log.report_warning("frame", f"short by\n{byte_count}")
    fault_log.report_error("disk", "full")
    assert caplog.messages == ["short by 0", "full"]
    assert [fault.message for fault in fault_log.get_active_faults()] == ["full", "short by 99"]
