"""The processes of a run on several devices.

The process that would train the run alone is rank 0. The other ranks are followers: processes that live for
one run, so that any failure can end them. Where srun or torchrun starts several processes, each of the later
ones is a host, which starts its followers as rank 0 orders.
"""
