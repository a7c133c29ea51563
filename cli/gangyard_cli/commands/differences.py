"""`differences`."""

from gangyard_cli.commands.options import AllNamespaces, OnlyNamespace, Output
from gangyard_cli.commands.target import Target, with_target


@with_target
def differences(
    target: Target,
    namespace: OnlyNamespace = "",
    all_namespaces: AllNamespaces = False,
    output: Output = None,
) -> None:
    """Show where Gangyard would have decided otherwise than the live Kueue or Volcano.

    It asks a running `gangyard up --shadow`.

    \b
    Examples:
      gangyard differences
      gangyard differences -n research -o json
    """
    from gangyard_cli.views.data import as_data, print_data
    from gangyard_cli.views.differences import print_report

    namespace = "" if all_namespaces else namespace
    with target.connect() as client:
        report = client.differences(namespace=namespace)
    if output:
        print_data(as_data(report), output)
    else:
        print_report(report, namespace)
