"""What learners share: labelled rows of many symbols, folds by time, decorrelation, and a linear model."""
