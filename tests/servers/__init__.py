"""Loopback HTTP servers that stand in for model providers, and are as strict as they are.

    with OpenAIServer([call("add", a=1, b=2), "It is 3."]) as server:
        os.environ.update(server.env)
        ...  # use the model named `server.model`
        assert len(server.requests) == 2

`tests.servers.base` describes scripts and what a server keeps. The same script works for
every server, streamed or not.
"""
