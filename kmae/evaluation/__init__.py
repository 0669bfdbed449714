"""Metrics, intervals, stored results and reports. Needs no Keras."""

from kmae.evaluation.formatting import format_table
from kmae.evaluation.metrics import headline_metric, scores
from kmae.evaluation.predictions import most_confident_mistakes, predictions_table
from kmae.evaluation.report.run import write_run_report
from kmae.evaluation.report.study import write_study_report
from kmae.evaluation.results import Embeddings, Predictions, Reconstructions, RunInfo, RunResults
from kmae.evaluation.spreadsheet import write_csv
from kmae.evaluation.storage import read_results, write_results
