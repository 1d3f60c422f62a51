"""A figure layout that gives the same bytes in every process."""

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.transforms import Bbox


class RoundedLayout(ConstrainedLayoutEngine):
    """Constrained layout, rounded. Its solver's last bits differ between runs, and can move a line by a pixel."""

    has_run = False

    def execute(self, fig: Figure) -> None:
        super().execute(fig)
        for ax in filter(lambda ax: ax.get_in_layout(), fig.axes):
            ax.set_position(Bbox(ax.get_position(original=True).get_points().round(5)))
            ax.set_in_layout(True)  # which set_position has cleared
        self.has_run = True


def use_rounded_layout(figure: Figure) -> None:
    """The hook that `plots.use_style` registers for new figures."""
    if isinstance(figure.get_layout_engine(), ConstrainedLayoutEngine):
        figure.set_layout_engine(RoundedLayout())
