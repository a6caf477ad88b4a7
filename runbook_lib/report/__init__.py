"""What people see. All but the approval controls accept receipts only."""
