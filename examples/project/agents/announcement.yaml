name: announcement
description: Drafts a notice, revises it until it passes review, and posts it
entry_node: draft
max_iterations: 3
nodes:
  draft:
    instruction: Write the notice in one sentence. Follow the reviewer's advice, if there is any.
    output_key: notice
  review:
    instruction: "Pass this notice only if it gives a reason and a date: {{ notice }}"
    output_type:
      type: object
      properties: {ok: {type: boolean}, advice: {type: string}}
      required: [ok, advice]
    output_key: verdict
  post:
    type: tool
    tools: [post_notice]
    arguments: {text: "{{ notice }}"}
edges:
  - {from: draft, to: review}
  - {from: review, to: post, condition: verdict.ok}
  - {from: review, to: draft}
