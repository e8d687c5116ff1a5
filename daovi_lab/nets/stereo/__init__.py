"""The networks that match pictures: SweepNet, OmniMVS and RomniStereo for fisheye rigs, and RAFT for pairs."""
