"""The parts of `job_story`: what a job's files show, who is to blame, and the words for it."""
