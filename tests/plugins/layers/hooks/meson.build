hook_tests = files('fake.c', 'fixture.c', 'masked.c', 'modes.c', 'order.c', 'overrides.c', 'shipped.c', 'wrappers.c')

# Every test runs under both presets of priority.
foreach name, priority : {'hooks': 'pytorch', 'hooks_reference': 'reference'}
  suites += {
    'name': name,
    'sources': hook_tests,
    'c_args': '-DPRIORITY="@0@"'.format(priority),
    'depends': [keyway_command, count_flops_example],
  }
endforeach
