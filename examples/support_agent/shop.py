"""The agent's tools, over a few made-up orders."""

ORDERS = {
    101: "will arrive on Tuesday",
    102: "was returned, and 40 euros were refunded",
    103: "was charged once, for 25 euros",
    104: "belongs to the account named night-rider",
    105: "is under warranty until March",
}


def find_order(number):
    return f"Order {number} {ORDERS.get(number, 'does not exist')}."


def call_back(reason):
    return f"A colleague will call about this: {reason}"


def _tool(function, description, **parameters):
    properties = {name: {"type": kind} for name, kind in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    declared = {"name": function.__name__, "description": description, "parameters": schema}
    return {"type": "function", "function": declared}


TOOLS = [
    _tool(find_order, "Look up an order by its number.", number="integer"),
    _tool(call_back, "Have a colleague call the customer.", reason="string"),
]


def use_tool(name, arguments):
    return {"find_order": find_order, "call_back": call_back}[name](**arguments)
