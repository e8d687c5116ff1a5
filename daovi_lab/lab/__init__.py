"""The course as files: copied for a student, opened in JupyterLab, or rendered as a book."""
