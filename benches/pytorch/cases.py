"""Every case, in the order of a run."""

import cases_block_scaled
import cases_fusions
import cases_reductions
import cases_torch
import cases_traced

CASES = (
    *cases_torch.CASES,
    *cases_traced.CASES,
    *cases_reductions.CASES,
    *cases_block_scaled.CASES,
    *cases_fusions.CASES,
)
