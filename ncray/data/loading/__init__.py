"""From a dataset's list of files to a trial's splits. `pipeline` has the steps in order."""
