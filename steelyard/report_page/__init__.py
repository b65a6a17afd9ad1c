"""`report.html`: a run's report as one page that loads nothing and runs no script."""

from steelyard.report_page.page import PAGE, render_page

__all__ = ["PAGE", "render_page"]
