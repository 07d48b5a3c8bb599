"""The part of `qgis_desktop.py` that runs inside QGIS: install the zip, run the script, and close QGIS."""

import faulthandler
import json
import os
import runpy
import sys
import traceback
from pathlib import Path

import pyplugin_installer
from qgis.core import QgsProject
from qgis.PyQt.QtCore import QTimer
from qgis.utils import iface


def run_script() -> None:
    """Install the plugin's zip, run the script, write its exit status and close QGIS."""
    config = json.loads(os.environ["RSSR_DESKTOP_CONFIG"])
    faulthandler.enable(sys.__stderr__ or 2)
    sys.excepthook = traceback.print_exception  # QGIS's hook opens a modal dialog, which would block.
    sys.dont_write_bytecode = True
    sys.path[:] = [
        entry for entry in sys.path if Path(entry).resolve() != Path.cwd()
    ]  # Exclude the checkout.
    try:
        pyplugin_installer.instance().installFromZipFile(config["zip"])
        iface.messageBar().clearWidgets()
        sys.argv = config["script"]
        runpy.run_path(sys.argv[0], run_name="__main__")
        status = 0
    except SystemExit as exit_request:
        status = int(exit_request.code or 0)
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    Path(config["status"]).write_text(str(status))
    QgsProject.instance().clear()
    QgsProject.instance().setDirty(False)
    close_qgis()


def close_qgis() -> None:
    """Trigger QGIS's Exit action until it exits."""
    iface.actionExit().trigger()
    QTimer.singleShot(500, close_qgis)  # With tasks running, QGIS only offers to cancel them.


QTimer.singleShot(0, run_script)
