"""Error and coverage under the installation errors of the `field` conditions."""
