"""CNTK Text Format: lines of named streams, as in `|size 1.5 0.2 |kind 2:1`. See docs/cntk-data.md."""
