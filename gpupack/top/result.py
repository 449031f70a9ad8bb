"""`top`'s two kinds of result: nodes and cards, or sums by namespace or workload."""

from gpupack.survey.screen import Screen
from gpupack.survey.survey import Survey
from gpupack.top.groups import GroupedUsage, grouped_usage
from gpupack.top.render import render
from gpupack.top.render_groups import render_groups
from gpupack.top.usage import Scope, Usage, usage

Result = Usage | GroupedUsage


def result_for(survey: Survey, scope: Scope) -> Result:
    return grouped_usage(survey, scope.by, scope.namespace) if scope.by else usage(survey, scope)


def render_result(found: Result, screen: Screen) -> None:
    if isinstance(found, Usage):
        render(found, screen)
    else:
        render_groups(found, screen)
