"""The stages of a night, in order: ingest, quality, training, promotion, publishing, evaluation, report.

Each step is one function of a workspace and a day, which the command line and the DAGs both call.
"""

import os

# With small pages, faulting tensors in takes half of a large batch's time. PyTorch reads this as it is imported.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
