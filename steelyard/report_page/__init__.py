"""`report.html`: a run's report as one page that loads nothing and runs no script."""

from steelyard.report_page.page import MOST_ROUNDS, PAGE, render_page

__all__ = ["MOST_ROUNDS", "PAGE", "render_page"]
