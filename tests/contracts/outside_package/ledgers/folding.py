import pyarrow.compute as pc


def folded(text):
    return pc.utf8_lower(text)
