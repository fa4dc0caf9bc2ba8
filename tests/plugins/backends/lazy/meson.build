suites += {'name': 'lazy', 'sources': files('lazy.c'), 'depends': npu_example}
