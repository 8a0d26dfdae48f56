"""Times habibot beside its peers on the same work in one run, and checks that their answers agree."""
