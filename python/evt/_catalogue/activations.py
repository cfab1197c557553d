"""The activations of `evt::functor`, by the names that Python gives them."""

#: With the fields of each.
ACTIVATIONS: dict[str, tuple[str, ...]] = {
    "identity": (),
    "relu": (),
    "leaky_relu": ("slope",),
    "threshold_relu": ("threshold",),
    "clamp": ("min", "max"),
    "hard_swish": (),
    "squared_relu": (),
    "tanh": (),
    "sigmoid": (),
    "silu": (),
    "gelu_erf": (),
    "gelu_tanh": (),
}
MOST_FIELDS = max(map(len, ACTIVATIONS.values()))


def camel_case(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))
