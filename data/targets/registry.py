"""Every kind of target, by its name in `--task`."""

from resattn.data.targets.classes import ClassForm
from resattn.data.targets.form import TargetForm
from resattn.data.targets.quantities import NumberForm
from resattn.data.targets.tags import TagForm

FORMS: dict[str, TargetForm] = {form.task: form for form in (ClassForm(), TagForm(), NumberForm())}
