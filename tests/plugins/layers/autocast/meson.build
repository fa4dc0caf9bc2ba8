suites += {'name': 'autocast', 'sources': files('gradients.c', 'policies.c'), 'depends': keyway_command}
