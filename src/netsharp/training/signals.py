from netsharp.training.checkpointer import HeldSignals as HeldSignals
