def duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def row(work, measured, target="", met=None):
    verdict = "" if met is None else f"  [target {target}: {'met' if met else 'MISSED'}]"
    print(f"{work:<44}{measured}{verdict}", flush=True)
