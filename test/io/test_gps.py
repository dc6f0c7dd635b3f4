from critcam_ros.io.gps import MAX_FIX_AGE_NS, FixBuffer, GpsFix, GpsTopicSelector, interpolate_fix

from support.recordings import MessageFactory

FUSED_TOPIC = "/mavros/global_position/global"
RAW_TOPIC = "/mavros/global_position/raw/fix"


def feed_selector(fix_durations_s):
    """Return a selector after 20 s of each topic, which has fixes at latitude 1 + its index for its duration."""
    selector = GpsTopicSelector(capacity=100)
    for time_s in range(20):
        for index, (topic, duration_s) in enumerate(fix_durations_s.items()):
            message = MessageFactory().fix(0, 1.0 + index, 8.0, 0.0, status=0 if time_s < duration_s else -1)
            selector.add_message(topic, time_s * 10**9, message)
    return selector


def test_topic_selector_prefers_fused_mavros_topic_only_while_it_has_fixes():
    assert feed_selector({RAW_TOPIC: 20, FUSED_TOPIC: 20}).topic == FUSED_TOPIC
    assert feed_selector({RAW_TOPIC: 20, FUSED_TOPIC: 5}).topic == RAW_TOPIC
    assert feed_selector({RAW_TOPIC: 0, FUSED_TOPIC: 0}).topic is None


def test_topic_selector_falls_back_to_other_receiver_but_not_to_base_station():
    assert feed_selector({"/gps1/fix": 17, "/gps2/fix": 20}).get_fix(19 * 10**9).latitude == 2
    assert feed_selector({"/base_station/fix": 20, "/gps/fix": 5}).get_fix(19 * 10**9) is None


def test_interpolate_fix_ignores_fix_older_than_max_age():
    assert interpolate_fix(MAX_FIX_AGE_NS, (0, GpsFix(1, 2)), None) == GpsFix(1, 2)
    assert interpolate_fix(MAX_FIX_AGE_NS + 1, (0, GpsFix(1, 2)), None) is None


def test_interpolate_fix_takes_shorter_arc_across_antimeridian():
    assert interpolate_fix(3, (0, GpsFix(1, 179)), (4, GpsFix(1, -179))) == GpsFix(1, -179.5)


def test_fix_buffer_discards_fixes_from_before_clock_restart():
    fixes = FixBuffer(capacity=100)
    for time_s in range(10):
        fixes.add_fix(time_s * 10**9, GpsFix(1, 8))
    fixes.add_fix(0, GpsFix(2, 8))
    fixes.add_fix(2 * 10**9, GpsFix(4, 8))
    assert fixes.get_fix(10**9) == GpsFix(3, 8)


def test_fix_buffer_interpolates_nearest_neighbours_in_any_arrival_order():
    fixes = FixBuffer(capacity=10)
    assert fixes.get_fix(0) is None
    for time_ns, latitude in ((40, 9), (10, 2), (0, 1), (20, 4)):
        fixes.add_fix(time_ns, GpsFix(latitude, 8))
    assert [fixes.get_fix(time_ns).latitude for time_ns in (-5, 10, 15, 30, 50)] == [1, 2, 3, 6.5, 9]
