"""The choice of a bag's topics for each input."""

from collections.abc import Mapping, Sequence

from ql_tracker.errors import InputError
from ql_tracker.io.bag_reader import TopicInfo

_OUTPUT_SUFFIXES = ("/target/image", "/target/odom", "/target/fix", "/detections_2d")


class TopicSelector:
    """Selects among the topics of a bag that lie in one drone's `namespace`."""

    def __init__(self, topics: Mapping[str, TopicInfo], namespace: str = "") -> None:
        self._topics = topics
        self._prefix = f"/{namespace.strip('/')}/".replace("//", "/")

    def list_topics(self, type_names: Sequence[str]) -> list[str]:
        """Return the namespace's topics of these types, other than our own outputs."""
        return [
            name
            for name, info in self._topics.items()
            if info.type_name in type_names
            and _make_absolute(name).startswith(self._prefix)
            and not name.endswith(_OUTPUT_SUFFIXES)
        ]

    def select_topic(
        self,
        role: str,
        type_names: Sequence[str],
        usual_name: str,
        given_name: str | None = None,
        accepts_any_name: bool = False,
    ) -> str | None:
        """Return `given_name`, else the topic that ends in `usual_name`, else None.

        With `accepts_any_name`, the only topic of one of `type_names` also qualifies.
        """
        if given_name:
            full_name = given_name if given_name.startswith("/") else self._prefix + given_name
            for name, info in self._topics.items():
                if _make_absolute(name) == full_name and info.type_name in type_names:
                    return name
            raise self.build_error(f"no topic {given_name}", role, type_names)
        candidates = self.list_topics(type_names)
        matches = [n for n in candidates if _make_absolute(n).endswith(_make_absolute(usual_name))]
        return self._select_only(
            matches or (candidates if accepts_any_name else []), role, type_names
        )

    def select_camera_info(self, image_topic: str, image_types: Sequence[str]) -> str | None:
        """Return the `CameraInfo` topic beside `image_topic`, else the only unclaimed one."""
        type_names = ["sensor_msgs/msg/CameraInfo"]
        candidates, directory = self.list_topics(type_names), _get_camera_namespace(image_topic)
        if siblings := [name for name in candidates if name == f"{directory}/camera_info"]:
            return siblings[0]
        other_directories = set(map(_get_camera_namespace, self.list_topics(image_types))) - {
            directory
        }
        unclaimed = [
            name for name in candidates if name.rpartition("/")[0] not in other_directories
        ]
        if candidates and not unclaimed:
            problem = f"for {image_topic}, but only for other cameras, no topic"
            raise self.build_error(problem, "camera_info", type_names)
        return self._select_only(unclaimed, "camera_info", type_names)

    def build_error(self, problem: str, role: str, type_names: Sequence[str]) -> InputError:
        """Return an error that lists the bag's topics, and names the option that selects one."""
        types = " or ".join(dict.fromkeys(name.rpartition("/")[2] for name in type_names))
        listing = ", ".join(
            f"{name} ({info.type_name.rpartition('/')[2]})" for name, info in self._topics.items()
        )
        option = role.replace("_", "-")
        return InputError(
            f"the bag has {problem} of type {types}; choose with --{option} from: {listing}"
        )

    def _select_only(
        self, names: Sequence[str], role: str, type_names: Sequence[str]
    ) -> str | None:
        if len(names) > 1:
            raise self.build_error("several topics", role, type_names)
        return next(iter(names), None)


def _make_absolute(name: str) -> str:
    return "/" + name.lstrip("/")


def _get_camera_namespace(image_topic: str) -> str:
    return image_topic.removesuffix("/compressed").rpartition("/")[0]
