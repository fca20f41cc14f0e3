"""Our reader of parameter files against rcl's."""

from ql_tracker.parameter_file import match_node_name, parse_ros_arguments

PATTERNS = [
    *("fusion", "/*", "/*/*", "/uav1/*", "/uav1/**", "/uav2/**", "uav1/fusion", '"**"', "/**"),
    *("/**/fusion", "/**/uav1/fusion", "/uav1/fusion/**", "/uav1/fusion", "/uav2/fusion"),
]
SCALARS = [
    *("010", "0x10", "1e3", "y", "n", "on", "yEs", "1_000", "1:30", "null", "~", "2020-01-01"),
    *(".inf", "-.inf", "'true'", "'1.5'", "1.", "08", "-3", "+4", "[1, 2]", "[a, b]", "\t2"),
]


def test_seeded_files_and_arguments_agree_with_rcl(ros, tmp_path, rng):
    for _ in range(40):
        arguments = ["program", "--ros-args"]
        for file_index in range(2):
            text = ""
            for pattern in rng.choice(PATTERNS, 4):
                text += f"{pattern}:\n  ros__parameters:\n"
                for key in rng.choice(["a", "g.d", "g:\n      b", "g:\n      c"], 3):
                    text += f"    {key}: {rng.integers(100)}\n"
            text += "/**:\n  ros__parameters:\n"
            text += "".join(f"    v{index}: {value}\n" for index, value in enumerate(SCALARS))
            (tmp_path / f"{file_index}.yaml").write_text(text)
            arguments += ["--params-file", str(tmp_path / f"{file_index}.yaml")]
        position = 2 + 2 * rng.integers(3)
        arguments[position:position] = ["-p", str(rng.choice(["a:=7", "g.d:=8", "fusion:a:=9"]))]

        context = ros.Context()
        ros.init(args=arguments, context=context)
        node = ros.create_node(
            "fusion", namespace="/uav1", context=context, start_parameter_services=False
        )
        expected = {name: p.value for name, p in node._parameter_overrides.items()}
        node.destroy_node()
        context.shutdown()

        blocks, remaining = parse_ros_arguments(arguments)
        matching = [b for pattern, b in blocks.items() if match_node_name(pattern, "/uav1/fusion")]
        values = {name: value for block in matching for name, value in block.items()}
        assert values == expected and remaining == ["program", "--ros-args"]
