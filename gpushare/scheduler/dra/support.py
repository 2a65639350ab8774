"""Which of the scheduler's jobs tickets call for."""

from collections.abc import Coroutine

from gpushare.kube.client import Client
from gpushare.placement.ledger import Ledger
from gpushare.scheduler.dra.allocation import TicketAllocator
from gpushare.scheduler.dra.rdma_limits import follow_rdma_limits
from gpushare.scheduler.dra.templates import TemplateKeeper
from gpushare.scheduler.leadership import Leadership
from gpushare.scheduler.settings import SchedulerSettings


def ticket_jobs(
    api: Client, ledger: Ledger, leadership: Leadership, settings: SchedulerSettings
) -> list[Coroutine[None, None, None]]:
    issuing = settings.admission.device_handover == "dra"
    jobs = [TemplateKeeper(api, ledger).run(), follow_rdma_limits(api, ledger)] if issuing else []
    if settings.tickets:
        jobs.append(TicketAllocator(api, ledger, leadership, nodes_offer=issuing).run())
    return jobs
