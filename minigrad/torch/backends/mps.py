"""Apple's GPUs, which programs ask about and minigrad does not use."""


def is_available() -> bool:
    return False


is_built = is_available
