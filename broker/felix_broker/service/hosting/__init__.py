"""Hosting services: versions, keys, threads, daily budgets and schedules. One broker at a time hosts a tenant's."""
