"""Numbers as short text."""


def number_text(value: float) -> str:
    """Such as 1,250, 0.035 or 1e+12. Whole numbers that may be times or ids keep their digits."""
    value = float(value) + 0.0  # which is never -0
    if 1000 <= abs(value) < 1e11 and (value.is_integer() or abs(value) >= 1e5):
        return f"{value:,.0f}"
    return f"{value:,.6g}" if abs(value) >= 1000 else f"{value:.4g}"


def percent_text(share: float) -> str:
    """Such as 25.3% or 0.042%. Only none and all are 0% and 100%."""
    if 0.9995 <= share < 1:
        return ">99.9%"
    if 0 < share < 1e-5:
        return "<0.001%"
    return f"{100 * share:.3g}%" if share >= 0.01 else f"{100 * share:.2g}%"
