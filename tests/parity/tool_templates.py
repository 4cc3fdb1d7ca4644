"""Small chat templates that write calls of tools as Qwen's and Llama 3's do."""


def template(call):
    return (
        "{{ bos_token }}{% if tools %}<|turn|>Tools: {{ tools | tojson }}{{ eos_token }}{% endif %}"
        "{% for m in messages %}<|turn|>{{ m.role }}: {{ m.content or '' }}"
        "{% for call in m.tool_calls or [] %}{% set f = call.function %}" + call + "{% endfor %}"
        "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}<|turn|>assistant: {% endif %}"
    )


TOOL_TEMPLATES = {
    "hermes": template(
        '<tool_call>\n{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}\n'
        "</tool_call>"
    ),
    "llama3": template('{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}'),
}
