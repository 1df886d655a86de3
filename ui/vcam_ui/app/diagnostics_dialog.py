"""The doctor's findings as a dialog, shown on the first run and on request."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from PySide6.QtCore import QProcess, Qt, Signal
from PySide6.QtGui import QFontDatabase, QGuiApplication
from PySide6.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QMessageBox,
    QPushButton,
    QStyle,
    QVBoxLayout,
    QWidget,
)

from vcam.doctor.checks import run_checks
from vcam.doctor.finding import Finding

from .text import create_plain_label

_ICONS = {
    "ok": QStyle.StandardPixmap.SP_DialogApplyButton,
    "note": QStyle.StandardPixmap.SP_MessageBoxInformation,
    "problem": QStyle.StandardPixmap.SP_MessageBoxCritical,
}


class DiagnosticsDialog(QDialog):
    _examined = Signal(list)

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("vcam: set-up")
        self.findings: list[Finding] = []
        self._examiner = ThreadPoolExecutor(1, "doctor")
        self._examined.connect(self.show_findings)
        self._rows: QWidget = create_plain_label("Checking…")
        self._outcome = create_plain_label()
        self._fix_process = QProcess(self)
        self._fix_process.setProcessChannelMode(QProcess.ProcessChannelMode.MergedChannels)
        self._fix_process.finished.connect(self._report_fix)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.addButton("Check &again", QDialogButtonBox.ButtonRole.ActionRole).clicked.connect(self.run_checks)
        buttons.rejected.connect(self.hide)
        self._layout = QVBoxLayout(self)
        for widget in (self._rows, self._outcome, buttons):
            self._layout.addWidget(widget)
        self.setMinimumWidth(620)

    def run_checks(self) -> None:
        self._examiner.submit(lambda: self._examined.emit(run_checks(is_running=True)))
        self.show()
        self.raise_()

    def show_findings(self, findings: list[Finding]) -> None:
        self.findings, rows = [Finding(*each) for each in findings], QWidget()
        grid, top = QGridLayout(rows), Qt.AlignmentFlag.AlignTop
        grid.setSpacing(10)
        grid.setColumnStretch(2, 1)
        for finding in self.findings:
            row = grid.rowCount()
            icon = QLabel(pixmap=self.style().standardIcon(_ICONS[finding.level]).pixmap(18))
            icon.setAccessibleName(finding.level)
            grid.addWidget(icon, row, 0, top)
            grid.addWidget(QLabel(f"<b>{finding.topic}</b>"), row, 1, top)
            grid.addWidget(create_plain_label(finding.text), row, 2)
            if finding.as_root:
                grid.addLayout(self._create_fix_row(finding), row + 1, 2)
        self._layout.replaceWidget(self._rows, rows)
        self._rows.hide()
        self._rows.deleteLater()
        self._rows = rows
        rows.show()
        self._layout.activate()
        self.resize(self.width(), self.heightForWidth(self.width()))

    def _create_fix_row(self, finding: Finding) -> QHBoxLayout:
        row, command, copy = QHBoxLayout(), create_plain_label(finding.command), QPushButton("Copy", autoDefault=False)
        command.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        copy.clicked.connect(lambda: QGuiApplication.clipboard().setText(finding.command))
        row.addWidget(command, 1)
        row.addWidget(copy)
        if shutil.which("pkexec"):
            row.addWidget(run := QPushButton("Run…", autoDefault=False))
            run.clicked.connect(lambda: self._ask_to_run(" && ".join(finding.as_root)))
        return row

    def _ask_to_run(self, command: str) -> None:
        yes, cancel = QMessageBox.StandardButton.Yes, QMessageBox.StandardButton.Cancel
        question = QMessageBox(QMessageBox.Icon.Question, "vcam", f"Run this as root?\n\n{command}", yes | cancel, self)
        question.setTextFormat(Qt.TextFormat.PlainText)
        question.setDefaultButton(cancel)
        question.button(yes).clicked.connect(lambda: self._run(command))
        question.open()

    def _run(self, command: str) -> None:
        if self._fix_process.state() == QProcess.ProcessState.NotRunning:
            self._outcome.setText("Running…")
            self._fix_process.start("pkexec", ["/bin/sh", "-c", command])

    def _report_fix(self, status: int) -> None:
        last_lines = bytes(self._fix_process.readAll().data()).decode(errors="replace").splitlines()[-4:]
        self._outcome.setText("\n".join(["That failed:", *last_lines]) if status else "Done.")
        self.run_checks()
