"""Learners that follow scikit-learn's protocol. Each of these modules imports scikit-learn."""
