"""Small bags and videos, written by rosbags, mcap and PyAV."""

from fractions import Fraction

import av
import numpy as np
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

START_NS = 1_700_000_000_123_456_789
STEP_NS = 50_000_000
# The container, then the compression or another variant: "file" and "message" are rosbag2's compression modes.
BAG_FORMATS = (
    *("mcap", "mcap-zstd", "mcap-lz4", "mcap-unchunked", "mcap-file", "mcap-ros1"),
    *("sqlite", "sqlite-message", "sqlite-file", "ros1", "ros1-lz4", "ros1-bz2"),
)
ROS1 = get_typestore(Stores.ROS1_NOETIC)
ROS2 = get_typestore(Stores.ROS2_HUMBLE)


class MessageFactory:
    """Makes ROS 1 or ROS 2 messages, as `bag_format` requires."""

    def __init__(self, bag_format="mcap"):
        self.is_ros1 = "ros1" in bag_format
        self.store = ROS1 if self.is_ros1 else ROS2

    def make(self, message_type, *values):
        return self.store.types[message_type.replace("/", "/msg/")](*values)

    def header(self, stamp_ns, frame_id="camera"):
        stamp = self.make("builtin_interfaces/Time", *divmod(stamp_ns, 10**9))
        return self.make("std_msgs/Header", *[0] * self.is_ros1, stamp, frame_id)

    def image(self, stamp_ns, pixels, encoding="mono8"):
        height, width = pixels.shape[:2]
        data = pixels.reshape(-1).view(np.uint8)
        return self.make(
            "sensor_msgs/Image", self.header(stamp_ns), height, width, encoding, 0, data.size // height, data
        )

    def compressed(self, stamp_ns, data, format="jpeg"):
        return self.make("sensor_msgs/CompressedImage", self.header(stamp_ns), format, np.frombuffer(data, np.uint8))

    def info(self, stamp_ns, camera, model="plumb_bob", projection_scale=0.9):
        projection = np.c_[camera.matrix * (projection_scale, projection_scale, 1), np.zeros(3)]
        return self.make(
            "sensor_msgs/CameraInfo",
            *(self.header(stamp_ns), camera.height, camera.width, model, np.array(camera.distortion, float)),
            *(camera.matrix.ravel(), np.eye(3).ravel(), projection.ravel(), 0, 0),
            self.make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False),
        )

    def fix(self, stamp_ns, latitude, longitude, altitude, status=0):
        status = self.make("sensor_msgs/NavSatStatus", status, 1)
        return self.make(
            "sensor_msgs/NavSatFix", self.header(stamp_ns), status, latitude, longitude, altitude, np.zeros(9), 0
        )

    def odometry(self, stamp_ns, position, orientation=(0.0, 0.0, 0.0, 1.0)):
        point = self.make("geometry_msgs/Point", *position)
        pose = self.make("geometry_msgs/Pose", point, self.make("geometry_msgs/Quaternion", *orientation))
        return self.make("geometry_msgs/PoseStamped", self.header(stamp_ns, "odom"), pose)

    def imu(self, stamp_ns, angular_velocity):
        vector = self.make("geometry_msgs/Vector3", *angular_velocity)
        identity = self.make("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0)
        covariance = np.zeros(9)
        header = self.header(stamp_ns, "base_link")
        return self.make("sensor_msgs/Imu", header, identity, covariance, vector, covariance, vector, covariance)

    def camera_transform(self, position, orientation):
        translation = self.make("geometry_msgs/Vector3", *position)
        rotation = self.make("geometry_msgs/Quaternion", *orientation)
        transform = self.make("geometry_msgs/Transform", translation, rotation)
        stamped = self.make("geometry_msgs/TransformStamped", self.header(0, "base_link"), "camera", transform)
        return self.make("tf2_msgs/TFMessage", [stamped])


def make_noise_images(count, size=(64, 48)):
    return list(np.random.default_rng(0).integers(0, 256, (count, size[1], size[0]), np.uint8))


def make_sequence_records(bag_format, images, camera=None, topic="/camera/image_raw"):
    """Yield (topic, log time in nanoseconds, message), with each CameraInfo just after its image."""
    messages = MessageFactory(bag_format)
    for index, image in enumerate(images):
        stamp_ns = START_NS + index * STEP_NS
        yield topic, stamp_ns + 10**6, messages.image(stamp_ns, image, "bgr8" if image.ndim == 3 else "mono8")
        if camera:
            yield "/camera/camera_info", stamp_ns + 2 * 10**6, messages.info(stamp_ns, camera)


def write_bag(directory, bag_format, records, chunk_size=20_000):
    """Write the records to a new bag directory, and return the path of its single storage file."""
    container, _, variant = bag_format.partition("-")
    store = MessageFactory(bag_format).store
    serialize = store.serialize_ros1 if "ros1" in bag_format else store.serialize_cdr
    if container == "mcap" and variant in ("zstd", "lz4", "unchunked", "ros1"):
        return _write_mcap_without_metadata(directory, variant, records, store, serialize, chunk_size)
    if container == "ros1":
        directory.mkdir()
        writer = rosbag1.Writer(directory / "sequence.bag")
        writer.chunk_threshold = chunk_size
        if variant:
            writer.set_compression(writer.CompressionFormat[variant.upper()])
    else:
        storage = rosbag2.StoragePlugin.MCAP if container == "mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag2.Writer(directory, version=8, storage_plugin=storage)
        if variant:
            writer.set_compression(rosbag2.CompressionMode[variant.upper()], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, log_ns, message in records:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
            writer.write(connections[topic], log_ns, serialize(message, message.__msgtype__))
    return next(path for path in directory.iterdir() if path.name != "metadata.yaml")


def _write_mcap_without_metadata(directory, variant, records, store, serialize, chunk_size):
    directory.mkdir()
    is_ros1 = variant == "ros1"
    channels = {}
    with (directory / "sequence.mcap").open("wb") as file:
        compression = getattr(CompressionType, variant.upper(), CompressionType.NONE)
        writer = McapWriter(file, chunk_size=chunk_size, compression=compression, use_chunking=variant != "unchunked")
        writer.start("ros1" if is_ros1 else "ros2")
        for topic, log_ns, message in records:
            message_type = message.__msgtype__
            if topic not in channels:
                definition = store.generate_msgdef(message_type, ros_version=1 if is_ros1 else 2)[0].encode()
                schema_name = message_type.replace("/msg", "") if is_ros1 else message_type
                schema = writer.register_schema(schema_name, "ros1msg" if is_ros1 else "ros2msg", definition)
                channels[topic] = writer.register_channel(topic, "ros1" if is_ros1 else "cdr", schema)
            writer.add_message(channels[topic], log_ns, bytes(serialize(message, message_type)), log_ns)
        writer.finish()
    return directory / "sequence.mcap"


def write_video(
    path, images, codec="ffv1", pixel_format="gray", times_ms=None, rotation=0, options=None, **muxer_options
):
    """Write a video of 20 frames per second, or with the presentation times `times_ms`, and return its path."""
    with av.open(str(path), "w", options=muxer_options) as file:
        stream = file.add_stream(codec, 20, options=options or {})
        encoder = stream.codec_context
        encoder.height, encoder.width = images[0].shape[:2]
        encoder.pix_fmt = pixel_format
        encoder.time_base = Fraction(1, 1000 if times_ms else 20)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "gray" if image.ndim == 2 else "bgr24")
            frame.pts = times_ms[index] if times_ms else index
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path
