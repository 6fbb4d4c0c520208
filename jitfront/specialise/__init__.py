"""Internal: runs a CFG over abstract values and emits IR. `program.specialise` is the way in.

Read the first two groups first, in their order. Each module starts with a line that says what it does.

    what is known                values, makers, state, context, builders, aborts
    the main loop                program, interpreter, instructions, calls, binding, registry, folding
    options and what is learnt   policy, profile, heap_profile, populations; decisions (across attempts at one)
    where paths meet             control, templates, lattice, phis
    loops                        loops, iterators, loop_heads, growing_lists, forecasts, rolling, iterator_states
    generators                   generators, resumable
    helpers                      inlining, outlining, call_signatures, closure_conversion, identities, subroutines
    limits on the size of code   code_size, literals
    the library, quickly         predecoding, straight_paths, shortcuts
    the entry and its guards     entry_guards, guards, sources, provenance, examples, packages
    compiling only once          provisional, anticipation, stores, assumptions, type_feedback, trace_selection
    containers and objects       containers, hazards, materialise, partial_escape, constants, list_ranges
    Python's own objects         externals, external_writes, class_attributes, in_place
    instances with no object     native_records, record_completion
    float16, times and records   logical_dtypes, legalisation, alignment
    ints past 64 bits            wide_ints, narrowing
    strings and buffers          texts
    dicts, sets and deques       tables, native_tables, real_tables, nested_tables, keys, deque_cursors
    ways out of native code      fallback, side_exits, deoptimisation
    errors                       raising, handlers, unwinding
    what others can see or do    watching, polling, interrupts, keep_alive, introspection, float_warnings
    whether compiling pays       profitability, frequencies
    messages                     reporting, naming
"""
