PYTHON ?= python3
# The PyTorch that the figures were measured with. The package itself takes a range.
TORCH ?= 2.13.0
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/installed
	$(BIN)/recurra train classify src/recurra/examples/reviews.csv --target label --out build/demo --overwrite
	$(BIN)/recurra predict build/demo --text "생각보다 나쁘지 않았다" --text "음식이 맛없고 불친절했어요" \
		--text "A wonderful film, I loved it." --text "Not good at all."

test: $(VENV)/installed-dev
	OMP_WAIT_POLICY=passive $(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==$(TORCH) --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
