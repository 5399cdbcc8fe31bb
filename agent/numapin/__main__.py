from numapin.cli.main import main

raise SystemExit(main())
