"""A check of schemathesis's own kind: a problem's code is one that its operation and status list."""

import json

import schemathesis


@schemathesis.check
def problem_code_is_documented(ctx, response, case):
    answers = case.operation.definition.raw["responses"]
    problem = answers.get(str(response.status_code), {}).get("content", {}).get("application/problem+json")
    if problem and case.method.lower() == case.operation.method.lower():
        code = json.loads(response.content)["code"]
        assert code in problem["examples"], f"{code} is not documented for {response.status_code}"
