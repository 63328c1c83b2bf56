"""What a run cost."""

from __future__ import annotations

import html
import json
from dataclasses import dataclass
from typing import Any

from tilerun import _native


class Report(dict[str, Any]):
    """The figures of a run or an estimate: a dict of what the command's `--report` writes.

    A notebook shows it as the profile page.
    """

    _profile: _native.Profile | _Rendered
    _title: str

    @staticmethod
    def _of(profile: _native.Profile, title: str) -> Report:
        report = Report(json.loads(profile.report()))
        report._profile, report._title = profile, title.encode(errors="replace").decode()
        return report

    def summary(self) -> str:
        """The few lines that the command prints."""
        return self._profile.summary()

    def html(self) -> str:
        """The page that the command's `--profile` writes."""
        return self._profile.page(self._title)

    def _repr_html_(self) -> str:
        # In a frame, the page's styles and the notebook's leave each other alone.
        style = "width: 100%; height: 40em; border: 0; resize: vertical"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.html())}"></iframe>'

    def __getstate__(self) -> dict[str, Any]:
        return {"_profile": _Rendered(self.summary(), self.html()), "_title": self._title}


@dataclass(frozen=True)
class _Rendered:
    """What a pickle keeps of a profile."""

    summary_text: str
    page_text: str

    def summary(self) -> str:
        return self.summary_text

    def page(self, title: str) -> str:
        return self.page_text
