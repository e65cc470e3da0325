"""The methods sentences of --hemispheres and --affected-side."""

from neurodx.formatting import format_count
from neurodx.study.data.hemispheres import HemisphereTransform


def describe_hemispheres(transform: HemisphereTransform | None) -> list[str]:
    if transform is None:
        return []
    side = transform.sides[0]
    replacement = "their means" if side == "bilateral" else "contralateral and ipsilateral values"
    if " - " in side:
        difference_count = sum(not pair.is_relative for pair in transform.pairs)
        replacement = f"asymmetry indices, 100 ({side}) / their mean"
        if difference_count == len(transform.pairs):
            replacement = f"their differences, {side}"
        elif difference_count:
            replacement += f", or differences in the {difference_count:,} with negative values"
    pairs = format_count(len(transform.pairs), "pair")
    sentences = [f"We replaced {pairs} of left and right features by {replacement}."]
    if transform.right_proportion is not None:
        sentences.append(
            "Sides were relative to the affected side of the body. Each pair's mean asymmetry in "
            "the whole cohort was subtracted first. Participants without an affected side were "
            f"assigned one at random (seed {transform.seed}), with right as probable as among the "
            f"others ({transform.right_proportion:.0%})."
        )
    return sentences
