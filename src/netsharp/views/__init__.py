"""Networks, progress and results as text, SVG, HTML and plots, for every interface to show."""
