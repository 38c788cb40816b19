"""ML-Agents' protobuf messages, by the numbers of their fields."""

from typing import Any

from google.protobuf import descriptor_pb2, message_factory

# A type in brackets repeats.
FIELDS = {
    "Header": {1: "int32 version", 3: "int32 records"},
    "Actions": {1: "int32 continuous", 3: "[int32] branches"},
    "Brain": {3: "[int32] older_sizes", 6: "int32 older_kind", 9: "Actions actions"},
    "Floats": {1: "[float] values"},
    "Observation": {
        1: "[int32] shape",
        2: "int32 compression",
        3: "bytes images",
        4: "Floats floats",
        5: "[int32] channel_map",
        6: "[int32] dimension_properties",
        7: "int32 kind",
        8: "bytes name",
    },
    "Info": {
        7: "float reward",
        8: "bool done",
        9: "bool timed_out",
        10: "int32 id",
        11: "[bool] forbidden",
        13: "[Observation] observations",
        14: "int32 group",
        15: "float group_reward",
    },
    "Action": {
        1: "[float] older",
        4: "float value",
        6: "[float] continuous",
        7: "[int32] discrete",
    },
    "Record": {1: "Info info", 2: "Action action"},
}


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="demo.proto", syntax="proto3")
    for name, fields in FIELDS.items():
        message = file.message_type.add(name=name)
        for number, declared in fields.items():
            kind, field_name = declared.split()
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if "[" in kind else field.LABEL_OPTIONAL
            if (kind := kind.strip("[]")) in FIELDS:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])


MESSAGES = _classes()
