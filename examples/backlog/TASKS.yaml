# Each id is a rule of ruff, which the coder gets as FELIX_CHANGE.
- {id: I001, title: Sort the imports}
- {id: RET505, title: Drop each else that follows a return}
- {id: B905, title: Say whether each zip is strict}
- {id: RSE102, title: Raise an exception with no message without calling it}
- {id: C408, title: Write collections as literals}
- {id: EM102, title: Name each formatted message before it is raised}
- {id: EM101, title: Name each plain message before it is raised, after: [EM102]}
- {id: D212, title: Begin each docstring on its first line}
- {id: D200, title: Put each short docstring on one line}
